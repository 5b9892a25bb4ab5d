name: word-stats
description: Counts the words of a file.
