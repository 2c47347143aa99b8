"""Where a job's parts are written: on this machine, or on a Dask cluster."""
