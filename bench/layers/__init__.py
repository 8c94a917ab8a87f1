"""The benchmark of a network's layers. Each module that defines `LAYERS` holds one family's rows."""
