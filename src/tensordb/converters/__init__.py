"""Running a job: plan its parts, write them, and publish the output."""
