# `*` matches no password. Unlike `!`, it does not make sshd treat the account as locked.
if id "$LOGIN_USER" >/dev/null 2>&1; then
    usermod -p '*' "$LOGIN_USER"
    chage -d -1 -E -1 "$LOGIN_USER"
elif getent group "$LOGIN_USER" >/dev/null; then
    # useradd would fail to create the group, as for `admin` on Ubuntu.
    useradd -m -s /bin/bash -p '*' -g "$LOGIN_USER" "$LOGIN_USER"
else
    useradd -m -s /bin/bash -p '*' "$LOGIN_USER"
fi
if [ -n "$PASSWORD_FILE" ]; then
    chpasswd <"$PASSWORD_FILE"
    rm "$PASSWORD_FILE"
fi
