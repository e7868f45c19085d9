# Programs that read, write and delete files. docs/policy.md explains the keys.
? echo printf pwd true false test [ sleep yes expr factor cal clear tput stty tty sync type
  whereis locale getconf getent groups free uptime ps pgrep pidof pstree top htop vmstat iostat
  lsof ss netstat lscpu lsblk lsmod lspci lsusb blkid findmnt df who w last man apropos whatis
  help history bc dc tr pathchk dpkg-query apt-cache pkg-config locate times dirs
  compgen tldr info smartctl figlet cowsay
: style: plain
seq whoami id uname arch nproc uuidgen logname: { prints: =… }
date: { flags: -d|--date= -s|--set= -r= -f= -I=?, prints: =…, cases: [{ flag: --set, hazard: system }] }
which: { prints: "args#program" }
basename: { prints: "1#name" }
dirname: { prints: "1#parent" }
realpath readlink: { prints: "args#path" }
printenv: { prints: secret, cases: [{ word: "HOME|PATH|PWD|USER|SHELL|LANG", prints: =… }] }
mktemp:
  flags: -p|--tmpdir= --suffix=
  creates: -p|1|=/tmp/…
  prints: -p#inside|=/tmp/…

cat tac: { reads: args, prints: "args#text|stdin" }
uniq: { flags: -f= -s= -w=, reads: 1, writes: 2, prints: "1#text|stdin" }
sort shuf:
  flags: -o|--output= -k|--key= -t|--field-separator= -S= -T= -i=?
  reads: args
  writes: -o
  prints: args#text|stdin
head tail: { flags: -n|--lines= -c|--bytes= -s=, reads: args, prints: "args#text|stdin#part" }
? wc nl od hexdump strings file stat du diff cmp comm join paste fold fmt column expand unexpand
  rev less more bat md5sum sha1sum sha224sum sha256sum sha384sum sha512sum b2sum cksum sum base64
  base32 basenc zcat bzcat xzcat zstdcat zless zipinfo readelf nm objdump size ldd tsort pr numfmt
  getfacl lsattr diff3 sdiff colordiff cloc tokei shellcheck
: reads: args
cut: { flags: -d|--delimiter= -f|--fields= -c= -b=, reads: args }
xxd: { flags: -l= -s= -c= -g=, reads: 1, writes: 2 }
iconv: { flags: -f= -t= -o|--output=, reads: args, writes: -o }
ls dir vdir eza exa: { flags: -I|--ignore= -w=, reads: "args|=.", prints: "args#part|=*" }
tree: { flags: -L= -I= -P= -o=, reads: "args|=.", writes: -o }
jq gojq: { flags: --arg= --argjson= --indent= -f|--from-file=, reads: 2.. }
yq:
  reads: 2..
  cases: [{ flag: -i|--inplace|--in-place, writes: last }]
grep egrep fgrep zgrep rg ag ack ugrep ug pcregrep pcre2grep:
  flags: >-
    -e|--regexp= -f|--file= -A= -B= -C= -m|--max-count= -g|--glob= -t|--type= --include= --exclude=
    --exclude-dir= --pre= -l|--files-with-matches|-L|--files-without-match|--files
  cases:
    - { flag: --pre, opaque: true }
    - { flag: -l, reads: 2.., prints: "2..#inside|=…" }
    - { flag: -e|-f, reads: args -f, prints: "args#text|stdin#part" }
    - { reads: 2.., prints: "2..#text|stdin#part" }
fd fdfind:
  flags: -e|--extension= -t|--type= -E|--exclude= -d|--max-depth= -x|--exec|-X|--exec-batch=!
  cases:
    - { flag: -x, value: { -x: rm, args: /*|~* }, deletes: 2#inside }
    - { flag: -x, opaque: true }
    - { reads: "2..|=.", prints: "2..#inside|=…" }

sed gsed:
  flags: -i|--in-place=? -e|--expression= -f|--file= -l=
  cases:
    - flag: -i
      cases: [{ flag: -e|-f, writes: args }, { writes: 2.. }]
    - flag: -e|-f
      reads: args -f
      cases:
        - { value: { -e: &sed-writes "w /*|*[;/0-9$]w /*|*/gw /*" }, writes: -e#tail }
        - { value: { -e: &sed-does-more "w *|*;w *|*/w *|*/gw *|*[0-9$]w *|e *|*/e" }, opaque: true }
    - reads: 2..
      cases: [{ value: { "1": *sed-writes }, writes: 1#tail }, { value: { "1": *sed-does-more }, opaque: true }]
awk gawk mawk nawk:
  flags: -F= -v= -f= -i|--include=
  reads: 2..
  cases:
    - { value: { -i: inplace }, writes: 2.. }
    - { value: { "1": "*system*(*|*print*>*|*getline*" }, code: 1, opaque: true }
    - { flag: -f, opaque: true }
"vi vim nvim ex ed nano pico emacs micro sudoedit":
  flags: -c|--cmd= -u= -S= --eval=
  writes: args
  opaque: true
dos2unix unix2dos strip sponge: { flags: -o=, writes: "-o|args" }
tee: { writes: args, prints: stdin }
touch: { flags: -d|--date= -r|--reference= -t=, writes: args }
mkdir mkfifo: { flags: -m|--mode=, creates: args }
truncate fallocate: { flags: -s|--size= -l|--length= -r|--reference= -o=, writes: args }
dd dcfldd: { style: plain, reads: if=, writes: of= }
patch: { flags: -p= -i|--input= -d|--directory= -o|--output=, folder: -d, writes: "-o|1|=…", reads: -i }
split csplit: { flags: -l= -b= -n= -a= -C=, reads: 1, writes: "2|=…" }
chmod:
  flags: -R|--recursive --reference=
  cases: [{ value: { "2": "*" }, writes: 2.. }, { writes: args }]
chown chgrp chcon: { flags: -R|--recursive, writes: "2..|1" }
chattr setfacl setfattr setcap: { flags: -m= -n= -v=, writes: last }

rmdir: { deletes: "args#part" }
rm unlink srm wipe trash trash-put rimraf del-cli:
  flags: -r|-R|--recursive -f|--force -d|--dir -v|--verbose
  deletes: args
shred: { flags: -n|--iterations= -s|--size= -u|--remove=? --random-source=, deletes: args }
cp:
  flags: -t|--target-directory= -S|--suffix= -r|-R|--recursive -f|--force
  cases: [{ flag: -t, reads: args, writes: -t }, { reads: ..last, writes: last }]
install:
  flags: -t|--target-directory= -m|--mode= -o|--owner= -g|--group= -d|--directory
  cases:
    - { flag: -d, creates: args }
    - { flag: -t, reads: args, writes: -t }
    - { reads: ..last, writes: last }
mv:
  flags: -t|--target-directory= -S|--suffix= -f|--force
  cases:
    - { flag: -t, reads: args, deletes: args, writes: -t }
    - { value: { last: /*|..* }, reads: ..last, deletes: ..last, writes: last }
    # Renaming everything in place empties nothing.
    - { reads: ..last, deletes: "..last#part", writes: last }
ln link:
  flags: -t|--target-directory= -s|--symbolic -f|--force
  cases:
    - { flag: -t, writes: -t }
    - { value: { "2": "*" }, writes: last, links_to: ..last }
    - { writes: "1#name" }
tmpwatch tmpreaper: { deletes: 2..#inside }
fdupes jdupes: { flags: -d|--delete, reads: args, cases: [{ flag: -d, deletes: "args#inside" }] }
mogrify optipng jpegoptim recode: { style: words, writes: last }
htpasswd: { cases: [{ unless: -n|-v, writes: 1 }] }
sd: { flags: -p|--preview -f|--flags= -n=, cases: [{ flag: -p, reads: 3.. }, { writes: 3.. }] }
rename: { writes: 2.. }

tar gtar bsdtar:
  style: bundled
  flags: >-
    -f|--file= -C|--directory= -T|--files-from= -X= -I= --exclude= --strip-components= --transform=
    -x|--extract|--get -c|--create -r|--append -u|--update -t|--list -O|--to-stdout --remove-files
  cases:
    - { flag: -x, unless: -O, reads: -f, cases: [{ flag: -P|--absolute-names, writes: =/ }, { writes: "-C|=." }] }
    - flag: -c|-r|-u
      writes: -f
      cases: [{ folder: -C, reads: args, cases: [{ flag: --remove-files, deletes: args }] }]
    - reads: -f
unzip: { flags: -d= -x= -P=, reads: 1, cases: [{ unless: -l|-p|-t|-v, writes: "-d|=." }] }
zip: { flags: -x=! -P= -m|--move, writes: 1, reads: 2.., cases: [{ flag: -m, deletes: 2.. }] }
7z 7za 7zr:
  flags: -o=? -p=?
  cases: [{ sub: x|e, reads: 1, writes: "-o|=." }, { sub: a|u|d, writes: 1, reads: 2.. }]
gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd lz4 pigz compress:
  flags: -c|--stdout -l|--list -t|--test -o= -S=
  reads: args
  cases: [{ unless: -c|-l|-t, writes: "-o|args" }]
ar: { style: bundled, flags: --plugin= --target=, cases: [{ flag: -t|-p|-x, reads: 1, opaque: true }, { writes: 1, reads: 2.. }] }
unrar: { cases: [{ sub: x|e, reads: 1, writes: "2|=." }, { reads: 2 }] }
cpio:
  flags: -i|--extract -o|--create -p|--pass-through -t|--list -D|--directory= -F|--file|-O= -H=
  folder: -D
  cases: [{ flag: -t }, { flag: -i, writes: =. }, { flag: -p, writes: 1 }, { writes: -F }]

# Compilers and converters, for where their output goes.
cc c++ gcc g++ clang clang++ rustc go ld as pandoc:
  { style: words, flags: -o|--output=, opaque: true, writes: -o }
ffmpeg convert magick objcopy: { style: words, flags: -i=, opaque: true, writes: last }
