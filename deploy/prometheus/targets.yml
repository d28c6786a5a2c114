# What octet-server was given as --metrics-listen.
- targets: ["127.0.0.1:7471"]
