tar -xf - -C /
test -s "$LISTING.new"
[ ! -e "$LISTING" ] || grep -vxFf "$LISTING.new" "$LISTING" | xargs -rd '\n' rm -f
mv "$LISTING.new" "$LISTING"
