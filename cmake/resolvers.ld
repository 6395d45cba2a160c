/* The loader calls the resolver of each function that has versions for several processors. Left beside their functions,
   they would page in the whole simulator for a process that only compiles. */
SECTIONS {
  .text.resolvers : { *(.text.*.resolver .text.*.resolver.*) }
}
INSERT BEFORE .text;
