"""The executor for tracers and for arrays that live on devices: one program for the whole layout."""
