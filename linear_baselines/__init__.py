"""LinearVC, SSL-GMMVC and kNN-VC, on dddmvc's features and data modules."""
