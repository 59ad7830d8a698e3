"""A model's config in its normal form, whatever its era."""
