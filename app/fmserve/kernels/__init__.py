"""What every kernel is made with: compiling and its cache, intrinsics, one SIMD type, and the hash table."""
