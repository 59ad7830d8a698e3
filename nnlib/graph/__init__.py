"""The layer graph: what readers make and emitters read. It knows neither a source nor a target."""
