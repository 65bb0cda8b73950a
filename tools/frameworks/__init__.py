"""TensorFlow and LiteRT as peers, and the models on which we are compared with them."""
