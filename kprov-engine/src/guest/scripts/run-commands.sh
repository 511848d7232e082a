commands=$(cat)
eval "$commands"
