"""Starting Spark, and processing blocks of rows with it."""

import warnings

# PySpark warns for every pandas UDF. These UDFs are tested on pandas 3, and a user cannot act on the warning.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
