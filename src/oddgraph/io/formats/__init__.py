"""The readers of the file formats. To add one, write a module and add its suffixes to `registry.FORMATS`."""
