"""The watcher: holds every watch, answers views and decides which key runs next."""
