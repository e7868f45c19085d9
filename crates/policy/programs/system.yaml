# Disks, power, services, accounts and processes.
? mkfs mkfs.* mke2fs mkswap mkdosfs mkntfs wipefs blkdiscard tune2fs resize2fs e2fsck fsck fsck.* badblocks
  fdisk sfdisk cfdisk gdisk sgdisk parted hdparm
: cases:
    - { flag: -l|--list|--print|--dump|--no-act }
    - { word: print }
    - { word: /dev/*|LABEL=*|UUID=*, hazard: disk }
    - { writes: 1 }
lvremove vgremove pvremove pvcreate lvreduce lvresize vgreduce vgchange lvchange swapoff swapon grub-install efibootmgr flashrom:
  { cases: [{ unless: --show|-s, hazard: disk }] }
lvm: { style: ordered, becomes: args }
cryptsetup nvme dmsetup:
  cases: [{ sub: status|list|ls|luksDump|smart-log|isLuks }, { hazard: disk }]
mdadm: { cases: [{ unless: --detail|-D|--examine|-E|--query, hazard: disk }] }
zfs zpool btrfs: { opaque: true, cases: [{ word: destroy|delete|rollback|labelclear|remove, hazard: disk }] }
diskutil: { cases: [{ word: erase*|zero*|partition*|secureErase, hazard: disk }] }
mount umount losetup: { cases: [{ word: "*", hazard: system }, { flag: -a|--all, hazard: system }] }
shutdown reboot halt poweroff kexec telinit init pm-suspend pm-hibernate rtcwake:
  cases: [{ unless: -c|--show, hazard: power }]
systemctl loginctl:
  flags: -t|--type= -p|--property= -H|--host= -M= -n= -o= -s|--signal=
  cases:
    - { sub: reboot|poweroff|halt|kexec|suspend*|hibernate|hybrid-sleep|rescue|emergency|isolate|soft-reboot, hazard: power }
    - { sub: stop|disable|mask|kill*|*restart|terminate-*|set-default|edit|enable|freeze, hazard: service }
    - { sub: start|reload|daemon-reload|unmask|reset-failed, opaque: true }
service rc-service invoke-rc.d init.d/* apachectl apache2ctl pg_ctlcluster sv initctl monit supervisorctl:
  { cases: [{ word: stop|down|*restart|force-*|zap, hazard: service }, { word: start|reload, opaque: true }] }
update-rc.d rc-update chkconfig launchctl: { opaque: true, cases: [{ word: disable|remove|del|off|unload|bootout, hazard: service }] }
crontab:
  flags: -u=
  cases: [{ unless: -l, hazard: schedule }]
at batch: { cases: [{ unless: -l|-c, hazard: schedule }] }
kill:
  style: plain
  opaque: true
  cases:
    - { value: { "1": -0|-l }, opaque: false }
    - { value: { 2..: "-1" }, hazard: kill-all }
    - { value: { last: "1" }, hazard: kill-all }
killall5: { hazard: kill-all }
pkill killall:
  flags: -u|--user|-U= -P= --signal=
  opaque: true
  cases:
    - { word: ".|.[*]|^|init|systemd*|sshd|dockerd|containerd|cron", hazard: kill-all }
    - { word: "?*" }
    - { flag: -u, hazard: kill-all }
useradd adduser userdel deluser usermod groupdel delgroup groupmod passwd chpasswd gpasswd chsh chage visudo vipw:
  hazard: system
rmmod insmod modprobe setenforce pivot_root: { hazard: system }
sysctl: { cases: [{ flag: -w|-p|--system, hazard: system }, { word: "*=*", hazard: system }] }
hostname: { prints: =…, cases: [{ word: "*", hazard: system }] }
hostnamectl timedatectl localectl: { cases: [{ sub: set-*, hazard: system }] }
iptables ip6tables iptables-restore ebtables: { cases: [{ unless: -L|-S|--list|--list-rules|-C, hazard: system }] }
nft ufw: { cases: [{ sub: list|status|show|version }, { hazard: system }] }
firewall-cmd: { cases: [{ unless: --list-*|--state|--get-*|--query-*, hazard: system }] }
ip ifconfig route tc nmcli:
  cases: [{ word: down|del|delete|flush|add|set|change|replace|off, hazard: system }]
ifdown: { hazard: system }
dmesg: { cases: [{ flag: -c|-C|--clear, hazard: system }] }
journalctl: { cases: [{ flag: --vacuum-*, hazard: system }] }
apt apt-get aptitude dnf yum zypper apk snap:
  flags: -o= -t=
  opaque: true
  cases:
    - { sub: list|show|search|policy|info, opaque: false }
    - { sub: remove|purge|erase|del|autoremove, word: "libc6|glibc|systemd|coreutils|bash|openssh-server|sudo|linux-image*|python3|[*]", hazard: system }
    - { flag: --allow-remove-essential, hazard: system }
    - { network: true }
dpkg dpkg-deb rpm:
  opaque: true
  cases:
    - { flag: -x|--extract, writes: 2 }
    - { flag: --force-all|--force-remove-essential|--force-depends|--nodeps, hazard: system }
pass gopass: { opaque: true, cases: [{ sub: rm|remove|delete, hazard: system }, { sub: show, prints: secret }] }
ssh-keygen:
  flags: -f= -t= -C= -N= -b= -R= -F= -P=
  cases: [{ flag: -l|-y|-F|-R, opaque: true }, { writes: "-f|=/home/agent/.ssh/id_…" }]
gpg gpg2:
  flags: -o|--output= -r|--recipient=
  opaque: true
  writes: -o
  cases:
    - { flag: --export-secret-*, prints: secret }
    - { flag: --delete-secret-*, hazard: system }
    - { reads: args }
openssl:
  style: words
  flags: -in= -out= -keyout= -connect= -key= -subj= -days= -newkey= -pass= -k=
  reads: -in
  writes: -out -keyout
  connects: -connect
