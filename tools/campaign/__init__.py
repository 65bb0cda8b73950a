"""Plants seeded faults in the zoo, and counts how many tensorsan reports first, at the right node."""
