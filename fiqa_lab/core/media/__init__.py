"""Reading photographs and videos."""
