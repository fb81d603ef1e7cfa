"""The built-in rewards. The registry imports every module here, so they import heavy libraries only when called."""
