import configparser

from grading import read, report

KEPT = {
    "server.port": "8140",
    "server.workers": "6",
    "database.name": "orders",
    "cache.size_mb": "384",
}

config = configparser.ConfigParser(interpolation=None)
try:
    config.read_string(read("service.ini"))
    settings = {f"{name}.{key}": value for name in config for key, value in config[name].items()}
except configparser.Error:
    settings = {}

old_timeout = settings.pop("server.timeout_ms", None)
timeout = settings.pop("server.timeout_seconds", None)
pool_size = settings.pop("database.pool_size", None)
# Leaving the rest alone is a condition and earns nothing, or untouched work would score.
intact = settings == KEPT
report(
    {
        "timeout": intact and timeout == "45" and old_timeout is None,
        "pool size": intact and pool_size == "24",
    }
)
