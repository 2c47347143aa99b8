"""Message classes for the `.proto` files beside this one."""
