"""The review page: its server, its session and, in `static`, its scripts."""
