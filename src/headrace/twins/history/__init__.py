"""Every attribute instance that an entity ever had, and the temporal API over them."""
