# What cloud-init's sysconfig renderer leaves, and one file of the OS. No user has a home directory.
cut() { :; }
mkdir -p etc/sysconfig/network-scripts etc/udev/rules.d etc/NetworkManager/conf.d
printf '; Created by cloud-init automatically, do not edit.\nnameserver 192.168.210.2\n' >etc/resolv.conf
echo '# Created by cloud-init automatically, do not edit.' >etc/sysconfig/network-scripts/ifcfg-eth0
echo DEVICE=lo >etc/sysconfig/network-scripts/ifcfg-lo
echo 'NAME="eth0"' >etc/udev/rules.d/70-persistent-net.rules
echo 'dns = none' >etc/NetworkManager/conf.d/99-cloud-init.conf
