"""`jaxdaw fit`: from the description of a plant to the folder of its simulator."""
