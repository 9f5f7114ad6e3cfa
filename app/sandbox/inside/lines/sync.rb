# See enable.sh.
STDOUT.sync = true if File.pipe?(STDOUT) && File.identical?(STDOUT, ENV.fetch("SANDBOX_STDOUT", ""))
