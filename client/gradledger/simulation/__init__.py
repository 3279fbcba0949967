"""A whole job on one machine: a real network, and one real process for each organisation."""
