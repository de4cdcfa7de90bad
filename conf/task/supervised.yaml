type: supervised
