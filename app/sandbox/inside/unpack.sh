# Unpacks the next $1 bytes of standard input, and leaves the rest for the program.
head -c "$1" | tar --extract --ignore-zeros --file -
