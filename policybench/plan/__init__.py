"""A spec, validated and expanded into cells. Nothing here touches a GPU."""
