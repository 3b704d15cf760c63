"""The loops that the Array API cannot express fast: one protocol, three sets."""
