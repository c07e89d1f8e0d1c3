"""Small trees chosen by their return. `agent` plays them, and `search` decides on the host which play next."""
