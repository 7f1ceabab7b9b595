"""Speed against quality: how near each way of sampling comes to the converged picture, for what it costs."""
