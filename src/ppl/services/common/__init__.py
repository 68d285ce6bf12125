"""What every service uses: finding, naming, paging and deleting records."""
