. spec/prelude

prints /bin:/usr/bin path_add /usr/bin /bin
prints /usr:/usr/bin path_add /usr/bin /usr
prints /local:/a:/usr/local/bin:/b path_add /a:/usr/local/bin:/b /local
prints '/my app:/my apps' path_add '/my apps' '/my app'
prints '/a*:/ab' path_add /ab '/a*'
prints /a.b:/axb path_add /axb /a.b
for entry in /a /b /c; do
    prints /a:/b:/c path_add /a:/b:/c $entry
done
prints /a path_add /a /a
finish
