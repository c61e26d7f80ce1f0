"""Train an FM on hashed fields in Spark, from the Parquet of `fmserve join`. docs/spark.md shows the whole way.

Under OUTPUT it writes `pipeline`, and in `check` some rows with Spark's own predictions for `fmserve import --check`.
"""

import argparse

from pyspark.ml import Pipeline
from pyspark.ml.classification import FMClassifier
from pyspark.ml.feature import FeatureHasher
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("log", help="a joined log, or a folder or a pattern of them")
parser.add_argument("output", help="a folder that does not exist yet")
parser.add_argument("--fields", required=True, help="the categories, with commas between them")
parser.add_argument("--numeric", default="", help="the numbers, which should be near 1 in size")
parser.add_argument("--label", default="click")
parser.add_argument("--rows", type=int, default=2**20, help="how many rows the fields are hashed into")
parser.add_argument("--factors", type=int, default=8)
parser.add_argument("--iterations", type=int, default=100)
options = parser.parse_args()
numbers = [name for name in options.numeric.split(",") if name]
# FeatureHasher cannot take a name with a dot, which the fields of a nested request have.
columns = {field: field.replace(".", "_") for field in options.fields.split(",") + numbers}

spark = SparkSession.builder.appName("fmserve").getOrCreate()
# A joined log has every field as text, and null where a request lacked it. Leave both as they are: the server will
# hash the same text, and nothing for a null.
cells = {field: sql.col(f"`{field}`").cast("double" if field in numbers else "string") for field in columns}
log = spark.read.option("mergeSchema", True).parquet(options.log)
log = log.select(sql.col(options.label).alias("label"), *(cells[field].alias(columns[field]) for field in columns))

hasher = FeatureHasher(inputCols=list(columns.values()), outputCol="features", numFeatures=options.rows)
fm = FMClassifier(factorSize=options.factors, maxIter=options.iterations, stepSize=0.02, regParam=0.01, seed=0)
model = Pipeline(stages=[hasher, fm]).fit(log)
model.save(f"{options.output}/pipeline")

as_sent = sql.struct(*(sql.col(column).alias(field) for field, column in columns.items()))
sample = model.transform(log.limit(1000)).select(sql.to_json(as_sent), vector_to_array("probability")[1]).collect()
for name, lines in zip(("rows", "predictions"), zip(*sample, strict=True), strict=True):
    spark.createDataFrame([(str(line),) for line in lines]).coalesce(1).write.text(f"{options.output}/check/{name}")
spark.stop()
