"""What the Netron tab needs: a private server, and a browser that reaches nothing else."""
