"""Tables of images, as people save them."""
