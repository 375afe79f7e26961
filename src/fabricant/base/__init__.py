"""What every package needs: errors, units, typed specs, array helpers and the kernel decorator."""
