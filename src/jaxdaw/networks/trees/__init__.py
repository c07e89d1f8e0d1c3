"""Decision trees, in the forms that are trained, played and read.

`sympol`, `soft` and `cart` hold the trees that gradients train, and each hardens into the arrays of `hard`. `sparse`
holds the arrays that a tree search plays. Both kinds of arrays convert to the nodes of `plain`, which `interpreter`
runs on the host, and which `text` and `svg` show.
"""
