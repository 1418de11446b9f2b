"""The most characters that turngym takes in one piece. docs/formats.md says what happens to more."""

REPLY = 2**20
OBSERVATION = 2**20
RECORD = 2**26  # of a data file
