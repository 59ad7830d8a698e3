"""Input data: checking arrays, cutting them into batches, and reading them from files."""

from nnlib.data.sources import caffe_database, hdf5_files, image_folder, image_list, image_masks, table

__all__ = ["caffe_database", "hdf5_files", "image_folder", "image_list", "image_masks", "table"]
