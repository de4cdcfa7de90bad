type: sparse
