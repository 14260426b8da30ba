"""What every other package uses: errors, files, instances, matching, hardware, Ray and workers."""
