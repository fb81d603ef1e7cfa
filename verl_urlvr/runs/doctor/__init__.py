"""`urlvr doctor`: prove that an installation trains correctly, on a tiny model and with no downloads."""
