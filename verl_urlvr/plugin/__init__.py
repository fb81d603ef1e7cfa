"""All that touches verl, Ray and TransferQueue."""
