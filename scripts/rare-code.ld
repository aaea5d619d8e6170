/* Gathers the code that most hosts never run. The kernel maps a program in large pieces, so code
   that lies between running code counts as resident memory too. */
SECTIONS {
  .text.rare : {
    *(.text.*minijinja* .text.*yaml_rust2* .text.*regex_lite* .text.*template*)
    *(.text.*swarm*)
    *(.text.*rustls* .text.*webpki* .text.*4ring* .text.*ring..* .text.ring_core*)
    *libring*:*(.text .text.*)
    *(.text.*rs_consul* .text.*legacy* .text.*2h2* .text.*h2..*)
    *(.text.*clap_complete* .text.*diffy* .text.*doctor* .text.*fleet*)
    *(.text.*gimli* .text.*addr2line* .text.*backtrace* .text.*miniz* .text.*demangle*)
  }
} INSERT AFTER .text;
