# Unpacks the next $1 bytes of standard input, and leaves the rest for the program.
# The list of names is for collect.py.
head -c "$1" | tar --extract --ignore-zeros --verbose --quoting-style=literal --file - >/tmp/home/.uploads
