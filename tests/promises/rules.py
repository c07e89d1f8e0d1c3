"""The function that a stored baseline and stored trees name. The baseline holds this file's checksum: never edit it."""


def balance(observation):
    return int(observation[2] + 0.1 * observation[3] > 0)
