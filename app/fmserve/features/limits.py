"""The stated limits on one request. Each is set well above real use; docs/api.md lists them."""

MAX_BODY_BYTES = 8 << 20
MAX_CANDIDATES = 10_000
# Of `features`, and of each candidate.
MAX_ROW_ENTRIES = 10_000
# Counts the rows that stand for missing values too, which take no room in the body.
MAX_REQUEST_ENTRIES = 2_000_000
# Of the lists and objects in one value of a row.
MAX_DEPTH = 16
# Of a nested field's name, with its dots.
MAX_PATH_BYTES = 1000
# A reply lists this many of the names that the model lacks. Any more are ignored all the same.
MAX_IGNORED = 1000
# Far past this, float64 loses a row's one-hot entries beside x.
MAX_X = 1e9
# Of a category written with an exponent, which is spelt out in full to be looked up.
MAX_EXPONENT = 400
