"""Running a model's DML scripts on Apache SystemDS, on one node or on Spark."""
