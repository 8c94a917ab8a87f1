"""The benchmark of a network's layers. A module that defines `LAYERS` holds one family's rows."""
