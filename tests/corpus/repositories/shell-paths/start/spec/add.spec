. spec/prelude

prints /opt:/bin path_add /bin /opt
prints /opt path_add '' /opt
prints /bin:/opt path_add /bin:/opt /opt
finish
